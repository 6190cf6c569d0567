"""The script that torchrun runs for each rank: `torchrun_worker.py PREFIX... -- SCRIPT...`.

It becomes PREFIX, which then starts SCRIPT in torchrun's own Python. That Python may lack placer.
"""

import os
import sys

if __name__ == "__main__":
    script = sys.argv.index("--") + 1
    os.execv(sys.argv[1], [*sys.argv[1:script], sys.executable, "-u", *sys.argv[script:]])
