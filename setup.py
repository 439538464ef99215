"""Packaging. The configs ship inside the wheel as ``ams_mm/configs``."""

from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
CONFIG_PACKAGES = sorted(
    {".".join(("ams_mm", *p.parent.relative_to(ROOT).parts)) for p in ROOT.glob("configs/**/*.py")}
)

# h5py and onnxruntime have no build for Python 3.15. There, the features that need them raise an error.
BEFORE_3_15 = '; python_version < "3.15"'
EXTRAS = {
    "data": ["h5py" + BEFORE_3_15],
    "vit": ["timm>=1.0.15"],
    "export": ["onnx", "onnxscript", "onnxruntime" + BEFORE_3_15],
    "gallery": ["faiss-cpu"],
    "track": ["av>=19", "transformers>=5", "trackers>=2.6", "timm>=1.0.15"],  # timm: DETR's backbone
    "tensorboard": ["tensorboard"],
}
EXTRAS["all"] = sorted({name for names in EXTRAS.values() for name in names})
EXTRAS["dev"] = [
    *EXTRAS["all"],
    *("import-linter>=2.18", "mypy", "ruff"),
    *("hypothesis", "pytest", "pytest-xdist", "scikit-learn"),
]

setup(
    name="ams_mm",
    version="0.2.0",
    description="Person re-identification on unseen cameras: AMS for MMEngine",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=[*find_packages(include=["ams_mm", "ams_mm.*"]), *CONFIG_PACKAGES],
    package_dir={"ams_mm": "ams_mm", "ams_mm.configs": "configs"},
    package_data={"ams_mm": ["py.typed", "visualization/*.html", "visualization/*.css"]},
    install_requires=[
        "torch>=2.11",
        "torchvision",  # mmpretrain imports it without declaring it
        "mmengine>=0.10.6",
        "mmcv-lite>=2.1",
        "mmpretrain>=1.2",
        "numpy",
        "setuptools",  # MMEngine imports distutils, which only setuptools still provides
        "filelock",
        "jinja2",
        "matplotlib",
        "huggingface_hub",
        "opencv-python>=4.11",
        "pillow>=11.3",
        "safetensors",
        "scipy",
        "tqdm",
    ],
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["ams = ams_mm.cli:main"]},
)
