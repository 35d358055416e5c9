"""A slice of the long run that `__main__.py` describes."""

import pytest

from caffe_py import limits

from .trials import KINDS, kind_of, run_trial


@pytest.mark.parametrize("kind", KINDS)
def test_only_success_or_our_own_exception(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "free_memory", lambda: 1 << 30)
    accepted = [run_trial(seed, tmp_path) for seed in range(600) if kind_of(seed) == kind]
    assert any(accepted)
    assert not all(accepted)
