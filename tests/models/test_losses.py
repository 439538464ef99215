import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.models import ContrastiveLoss, GeM, IdentityLoss, PrototypeLoss, TokenNeck, TripletLoss


def compute_reference_triplet_loss(features, labels, margin):
    terms = []
    for i, anchor in enumerate(features):
        positives = [(anchor - x).norm() for j, x in enumerate(features) if labels[j] == labels[i] and j != i]
        negatives = [(anchor - x).norm() for j, x in enumerate(features) if labels[j] != labels[i]]
        if positives and negatives:
            terms.append((max(positives) - min(negatives) + margin).clamp(min=0))
    return sum(terms) / len(terms) if terms else features.sum() * 0


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(0, 1000))
def test_triplet_loss_and_gradient_equal_a_search_over_all_pairs(labels, seed):
    features = torch.randn(len(labels), 5, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    features.requires_grad_()
    actual, expected = (
        TripletLoss(0.3)(features, features, torch.tensor(labels)),
        compute_reference_triplet_loss(features, labels, 0.3),
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, features), torch.autograd.grad(expected, features))


@pytest.mark.parametrize(("labels", "expected"), [([0, 0, 1, 1], 0.3), ([0, 1, 2, 3], 0), ([0, 0, 0, 0], 0)])
def test_identical_embeddings_give_a_finite_loss_and_gradient(labels, expected):
    features = torch.ones(4, 8, requires_grad=True)
    loss = TripletLoss(0.3)(features, features, torch.tensor(labels))
    loss.backward()
    assert loss.item() == pytest.approx(expected)
    assert features.grad.isfinite().all()


def test_smoothed_cross_entropy_equals_its_definition():
    loss = IdentityLoss(0.1)(torch.tensor([[0.8, 0.2]]).log(), torch.tensor([0]))
    assert loss.item() == pytest.approx(-0.95 * math.log(0.8) - 0.05 * math.log(0.2))


@pytest.mark.parametrize("training", [False, True])
def test_gem_is_the_cubic_mean_and_does_not_overflow_in_fp16(training):
    x = (torch.rand(2, 3, 4, 5) * 200).half()
    torch.testing.assert_close(GeM(3).train(training)(x), x.double().pow(3).mean((2, 3)).pow(1 / 3).float())


def test_token_neck_joins_the_class_token_to_the_mean_patch():
    tokens = torch.tensor([7.0, 1, 3, 10, 30]).view(1, 5, 1)
    assert TokenNeck()(tokens).tolist() == [[7, 11]]


@given(st.lists(st.integers(0, 3), min_size=2, max_size=10), st.integers(0, 1000))
def test_contrastive_loss_equals_its_definition(labels, seed):
    features = torch.randn(len(labels), 5, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    total = 0
    for i, anchor in enumerate(features):
        exponentials = {
            j: math.exp(torch.cosine_similarity(anchor, x, dim=0) / 0.1) for j, x in enumerate(features) if j != i
        }
        terms = [
            -math.log(exponentials[j] / sum(exponentials.values())) for j in exponentials if labels[j] == labels[i]
        ]
        total += sum(terms) / max(len(terms), 1)
    assert ContrastiveLoss(0.1)(features, features, torch.tensor(labels)).item() == pytest.approx(total / len(labels))


@given(st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=6), min_size=2, max_size=4), st.integers(0, 1000))
def test_prototype_loss_and_gradient_equal_their_definition_over_several_batches(batches, seed):
    generator, prototypes = torch.Generator().manual_seed(seed), {}
    loss = PrototypeLoss(channels=3, num_identities=5, temperature=0.2, momentum=0.3).double()
    for labels in batches:
        features = torch.randn(len(labels), 3, dtype=torch.float64, generator=generator, requires_grad=True)
        units, expected = [x / x.norm() for x in features], features.sum() * 0
        for unit, identity in zip(units, labels, strict=True):
            if identity in prototypes:
                exponentials = {
                    candidate: (unit @ prototype / 0.2).exp() for candidate, prototype in prototypes.items()
                }
                expected = expected - (exponentials[identity] / sum(exponentials.values())).log() / len(labels)
        actual = loss(features, features, torch.tensor(labels))
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual, features), torch.autograd.grad(expected, features))
        for identity in set(labels):
            mean = sum(unit for unit, label in zip(units, labels, strict=True) if label == identity).detach()
            updated = 0.3 * prototypes.get(identity, 0) + 0.7 * mean / mean.norm()
            prototypes[identity] = updated / updated.norm()
