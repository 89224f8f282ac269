import subprocess
import sys

THREADS = """
import sysconfig, time
from concurrent.futures import ThreadPoolExecutor

fill = sysconfig._init_posix
sysconfig._init_posix = lambda variables: (time.sleep(0.3), fill(variables))

import torchbisect

with ThreadPoolExecutor(4) as pool:
    print(set(pool.map(sysconfig.get_config_var, ["EXE"] * 4)))
"""


def test_threads_never_see_the_interpreters_settings_half_read():
    done = subprocess.run([sys.executable, "-c", THREADS], capture_output=True, text=True, check=True)
    assert done.stdout == "{''}\n"
