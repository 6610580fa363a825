from collections import Counter

from tests.project.backend_models import cases, check


def test_a_sample_of_onnxs_backend_models(tmp_path):
    outcomes = Counter(check(case, tmp_path) for case in cases()[::12])
    assert outcomes["agrees"] > outcomes["survives"] > 0
