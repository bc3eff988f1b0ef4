import os
import signal
import subprocess
import sys

PROGRAM = """
import sys
from egress.terminal.suspension import tell_of_suspension
tell_of_suspension(lambda begins: print(begins, flush=True))
print("ready", flush=True)
sys.stdin.read()
"""


def test_each_ctrl_z_is_told_of_before_it_suspends_us_and_once_we_go_on():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # A group of its own, as a shell gives it: one with no parent outside is never suspended.
    with subprocess.Popen([sys.executable, "-c", PROGRAM], process_group=0, **pipes) as program:
        try:
            assert program.stdout.readline() == "ready\n"
            for _ in range(2):
                program.send_signal(signal.SIGTSTP)
                assert os.WSTOPSIG(os.waitpid(program.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
                assert program.stdout.readline() == "True\n"
                program.send_signal(signal.SIGCONT)
                assert program.stdout.readline() == "False\n"
        finally:
            program.kill()
