"""Which pipes the drain holds. tests/backends/docker/test_api.py has it in a real sandbox."""

from types import SimpleNamespace

from egress.in_container import drain


def test_a_pipe_whose_reader_one_look_has_missed_is_not_held(monkeypatch):
    writers = [(SimpleNamespace(marker="m", parent=0), "link")]
    looks = iter([{1: writers, 2: writers}, {1: writers, 3: writers}])
    opened = []
    monkeypatch.setattr(drain, "_pipes_read_by_nobody_inside", lambda: next(looks))
    monkeypatch.setattr(drain, "_open_reader", lambda _, inode: opened.append(inode))
    holder = drain.Drain()
    holder._obey("begin", "m")
    holder._hold_pipes()
    assert opened == [1]
