import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.ops import inverse_sqrt
from tests.ops import oracle


def build_covariance(values, seed=0):
    generator = torch.Generator().manual_seed(seed)
    basis = torch.linalg.qr(torch.randn(len(values), len(values), generator=generator, dtype=torch.float64)).Q
    return ((basis * values) @ basis.T)[None], basis


@given(st.sampled_from([2, 7, 64]), st.floats(-4, 4), st.floats(0, 3), st.integers(0, 99))
def test_exact_agrees_with_the_eigendecomposition(size, magnitude, decades, seed):
    values = torch.logspace(magnitude - decades, magnitude, size, dtype=torch.float64)
    covariance, basis = build_covariance(values, seed)
    expected = (basis * (values + 1e-5).rsqrt()) @ basis.T
    for dtype, tolerance in [(torch.float64, 1e-10), (torch.float32, 3e-4)]:
        actual = inverse_sqrt.solve_exact(covariance.to(dtype), 1e-5)[0]
        assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("values", [[1.0, 1.0, 1.0, 1.0], [3.0, 0.5, 0.5, 1e-3], [2.0, 0.0, 0.0, 0.0]])
def test_gradient_is_correct_at_equal_eigenvalues(values):
    covariance = build_covariance(torch.tensor(values, dtype=torch.float64))[0].requires_grad_()
    grad = torch.arange(16.0, dtype=torch.float64).view(4, 4).cos()
    (actual,) = torch.autograd.grad(inverse_sqrt.solve_exact(covariance, 1e-5)[0], covariance, grad)
    symmetric = (covariance[0] + covariance[0].T) / 2 + 1e-5 * torch.eye(4, dtype=torch.float64)
    (expected,) = torch.autograd.grad(oracle.compute_inverse_sqrt(symmetric), covariance, grad)
    assert (actual - expected).norm() < 1e-6 * expected.norm()


@pytest.mark.parametrize("rank", [0, 1, 5])
@pytest.mark.parametrize("magnitude", [1e-3, 1.0, 1e4])
def test_singular_covariance_is_whitened_where_it_has_variance(rank, magnitude):
    torch.manual_seed(0)
    rows = magnitude * torch.randn(3, 64, rank) @ torch.randn(3, rank, 500)
    covariance = (rows @ rows.mT / 500).requires_grad_()
    whitener = inverse_sqrt.solve_exact(covariance, 1e-5)
    whitened = whitener @ rows
    variances = torch.linalg.eigvalsh(whitened @ whitened.mT / 500)
    assert variances.max() < 1.01
    assert (variances > 0.5).sum() == 3 * rank
    assert torch.autograd.grad(whitened.sum(), covariance)[0].isfinite().all()


def build_indefinite_covariance(deficit, negative_count, dtype):
    """Return a covariance with eigenvalues 43 and 20, `negative_count` at -43 `deficit` and zeros, and its basis."""
    eigenvalues = torch.zeros(64, dtype=torch.float64)
    eigenvalues[:2], eigenvalues[-negative_count:] = torch.tensor([43, 20]), -43 * deficit
    covariance, basis = build_covariance(eigenvalues)
    return covariance.to(dtype), basis.to(dtype)


@given(st.floats(-7, 0), st.integers(1, 62), st.sampled_from([torch.float32, torch.float64]))
def test_indefinite_covariance_has_a_bounded_result_and_gradient(log_deficit, negative_count, dtype):
    covariance = build_indefinite_covariance(10**log_deficit, negative_count, dtype)[0].requires_grad_()
    whitener = inverse_sqrt.solve_exact(covariance, 1e-5)
    assert whitener.norm() < 2 * 8 / 1e-5**0.5
    assert torch.autograd.grad(whitener.sum(), covariance)[0].norm() < 64 * whitener.norm() ** 3


@pytest.mark.parametrize("deficit", [2e-5, 1e-4, 1e-3])
def test_indefinite_covariance_is_whitened_and_leaves_its_batch_unchanged(deficit):
    indefinite, basis = build_indefinite_covariance(deficit, 5, torch.float32)
    definite = build_covariance(torch.logspace(-4, 1, 64, dtype=torch.float64))[0].float()
    whitener = inverse_sqrt.solve_exact(torch.cat([indefinite, definite]), 1e-5)
    gains = (basis.T @ whitener[0] @ basis).diagonal()
    torch.testing.assert_close(gains[:2], torch.tensor([43.0, 20.0]).rsqrt(), rtol=0.02, atol=0)
    assert torch.equal(whitener[1], inverse_sqrt.solve_exact(definite.repeat(2, 1, 1), 1e-5)[1])


def test_exported_solver_is_bounded_on_an_indefinite_covariance():
    onnxruntime = pytest.importorskip("onnxruntime")

    class Solver(torch.nn.Module):
        def forward(self, covariance):
            return inverse_sqrt.solve_exact(covariance, 1e-5)

    covariance = torch.cat([build_indefinite_covariance(deficit, 5, torch.float32)[0] for deficit in (0, 1e-4, 0.5)])
    program = torch.onnx.export(Solver().eval(), (torch.eye(64).repeat(3, 1, 1),), verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (actual,) = session.run(None, {"covariance": covariance.numpy()})
    for actual_matrix, expected_matrix in zip(torch.from_numpy(actual), Solver()(covariance), strict=True):
        assert (actual_matrix - expected_matrix).norm() < 0.02 * expected_matrix.norm()
