import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms

from ams_mm.fileio.images import list_images, load_image
from ams_mm.models import ReIDPreprocessor
from ams_mm.models.batch_augments import CameraStyle, ColourJitter, PadAndCrop, RandomErase, RandomFlip
from ams_mm.synthetic.domains import generate_domain

FILL_COLOR = (124, 116, 104)
AUGMENTATION_PAIRS = {
    "flip": (RandomFlip(), transforms.RandomHorizontalFlip()),
    "crop": (PadAndCrop(3), transforms.RandomCrop((24, 12), padding=3)),
    "jitter": (ColourJitter(0.3, 0.3, 0.3), lambda x: transforms.ColorJitter(0.3, 0.3, 0.3)(x / 255) * 255),
    "erase": (RandomErase(), transforms.RandomErasing(scale=(0.02, 1 / 3), value=FILL_COLOR)),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
DISABLED_EFFECTS = dict(probability=1, cast=0, gamma=0, blur=0, resolution=1, jpeg=0)


@pytest.fixture
def image():
    torch.manual_seed(0)
    return torch.randint(30, 200, (3, 24, 12), dtype=torch.uint8)


@pytest.fixture(scope="module")
def pedestrian():
    return torch.from_numpy(
        load_image(list_images(generate_domain("demo_a") / "bounding_box_train")[0], (140, 70))
    ).permute(2, 0, 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", AUGMENTATION_PAIRS)
def test_a_batch_is_distributed_like_torchvision_image_by_image(image, name, device):
    augmentation, reference = AUGMENTATION_PAIRS[name]
    batch = augmentation.to(device)(image.repeat(1500, 1, 1, 1).to(device)).float().cpu()
    reference_batch = torch.stack([reference(image.float()) for _ in range(1500)])
    directions = torch.randn(4, image.numel())
    features = [lambda x: x.mean((1, 2, 3)), lambda x: x.std((1, 2, 3)), lambda x: x.std(1).mean((1, 2))]
    features += [lambda x, d=d: x.flatten(1).double() @ d.double() for d in directions]
    for feature in features:
        assert ks_2samp(feature(batch).round(decimals=2), feature(reference_batch).round(decimals=2)).pvalue > 1e-4


def test_every_crop_is_a_window_of_the_padded_image_and_all_windows_occur(image):
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
    windows = {padded[:, y : y + 24, x : x + 12].tobytes() for y in range(3) for x in range(3)}
    assert {crop.numpy().tobytes() for crop in PadAndCrop(1)(image.repeat(200, 1, 1, 1))} == windows


def test_camera_style_with_zero_probability_is_the_identity(pedestrian):
    styled = CameraStyle(probability=0)(pedestrian[None].contiguous())
    torch.testing.assert_close(styled[0], pedestrian.float(), atol=0.1, rtol=0)


@pytest.mark.parametrize("effect", [dict(blur=0.02), dict(resolution=0.3)])
def test_blur_and_low_resolution_preserve_the_mean_and_reduce_gradients(pedestrian, effect):
    torch.manual_seed(0)
    styled = CameraStyle(**DISABLED_EFFECTS | effect)(pedestrian.repeat(16, 1, 1, 1))
    assert (styled.mean((1, 2, 3)) - pedestrian.float().mean()).abs().max() < 1
    assert styled.diff().square().mean() < 0.8 * pedestrian.float().diff().square().mean()


def test_a_cast_is_one_gain_a_channel_drawn_for_each_image(image):
    gains = CameraStyle(**DISABLED_EFFECTS | dict(cast=0.2))(image.repeat(50, 1, 1, 1)) / image
    assert gains.std((2, 3)).max() < 1e-3
    assert 0.18 < gains.log().abs().max() < 0.205
    assert gains[:, :, 0, 0].std(0).min() > 0.05


def test_jpeg_error_is_close_to_a_jpeg_encoders(pedestrian):
    torch.manual_seed(0)
    stream = io.BytesIO()
    Image.fromarray(pedestrian.permute(1, 2, 0).numpy()).save(stream, "JPEG", quality=50)
    expected_error = (torch.tensor(np.array(Image.open(stream))).permute(2, 0, 1) - pedestrian.float()).abs().mean()
    actual_error = (
        (CameraStyle(**DISABLED_EFFECTS | dict(jpeg=16))(pedestrian.repeat(40, 1, 1, 1)) - pedestrian)
        .abs()
        .mean((1, 2, 3))
        .max()
    )
    assert 0.5 < actual_error / expected_error < 2


@pytest.mark.parametrize("device", DEVICES)
def test_the_preprocessor_normalizes_like_torchvision_and_augments_in_training_only(device):
    crops = torch.randint(256, (7, 384, 128, 3), dtype=torch.uint8)
    original = crops.clone()
    preprocessor = ReIDPreprocessor((384, 128), augmentations=dict(flip=dict(type="RandomFlip", probability=1)))
    expected = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(crops.permute(0, 3, 1, 2) / 255)
    for training in (False, True):
        inputs = preprocessor.to(device)({"inputs": crops}, training)["inputs"]
        assert inputs.is_contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(inputs.cpu(), expected.flip(3) if training else expected)
    assert torch.equal(crops, original)
