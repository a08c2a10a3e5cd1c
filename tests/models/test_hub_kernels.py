import os
import subprocess
import sys

import pytest

PROGRAM = """
import course_utils
from transformers.integrations.hub_kernels import _kernels_enabled
print(_kernels_enabled())
"""


@pytest.mark.parametrize(("given", "allowed"), [({}, "False"), ({"USE_HUB_KERNELS": "1"}, "True")])
def test_transformers_runs_code_from_the_hub_only_if_the_user_asks(given, allowed):
    others = {name: value for name, value in os.environ.items() if name != "USE_HUB_KERNELS"}
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], env=others | given, text=True
    )
    assert printed.strip() == allowed


IMPORTING = """
import sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo":
        print("It looked up", arguments[0])
        raise OSError

sys.addaudithook(refuse)
from course_utils.training import FastGRPOTrainer
from kernels import get_kernel

try:  # bitsandbytes does this itself, but only on some CPUs
    get_kernel("kernels-community/quantization-bitsandbytes", version=1)
except Exception:
    pass
"""


@pytest.mark.parametrize("given", [{}, {"LOCAL_KERNELS": "someone/else=folder"}])
def test_importing_a_trainer_asks_the_hub_for_no_kernel(given):
    left_out = ("LOCAL_KERNELS", "HF_HUB_OFFLINE")
    others = {name: value for name, value in os.environ.items() if name not in left_out}
    command, env = [sys.executable, "-c", IMPORTING], others | given
    assert not subprocess.check_output(command, env=env, stderr=subprocess.STDOUT, text=True)


def test_a_users_own_copy_of_the_kernel_is_used():
    program = (
        "import course_utils, os\n"
        "from kernels._internals.load import _parse_local_kernel_overrides as parse\n"
        "print(*parse(os.environ['LOCAL_KERNELS']).values())"
    )
    env = os.environ | {"LOCAL_KERNELS": "kernels-community/quantization-bitsandbytes=mine"}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "mine\n"
