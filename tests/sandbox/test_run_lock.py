"""A run's lock tells live from dead, however many processes ask at once."""

import os
import threading

from egress.sandbox import run_lock
from egress.sandbox.run_lock import RunLock, is_held


def test_a_lock_is_held_by_its_run_and_then_by_whoever_takes_it_over():
    live = RunLock.new()
    assert is_held(live.path)
    assert RunLock.if_dead(live.path) is None
    live.abandon()
    assert not is_held(live.path)
    taken = RunLock.if_dead(live.path)
    assert is_held(live.path)
    taken.end()
    assert not is_held(live.path)


def test_a_strangers_clean_up_does_not_make_a_dead_run_seem_live():
    (dead := RunLock.new()).abandon()
    stranger = RunLock.if_dead(dead.path, own=False)
    assert not is_held(dead.path)
    stranger.end()


def test_a_look_at_a_dead_run_does_not_make_it_seem_live():
    (dead := RunLock.new()).abandon()
    looking = run_lock._share_if_free(dead.path)
    assert not is_held(dead.path)
    threading.Timer(0.05, os.close, [looking]).start()
    RunLock.if_dead(dead.path).end()
    assert not dead.path.exists()
