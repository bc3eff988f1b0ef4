import gzip

from egress.leaks.transcripts import Transcript, Transcripts


def test_an_answer_that_is_repeated_is_kept_once_for_each_host():
    store = Transcripts()
    answers = [("a.test", b"same")] * 50 + [("b.test", b"same"), ("a.test", b"other")]
    for host, text in answers:
        transcript = Transcript(store, host, "gzip", None)
        transcript.add(gzip.compress(text, mtime=0))
        transcript.end()
    assert list(store.unread(lambda host, size: True)) == answers[-3:]
