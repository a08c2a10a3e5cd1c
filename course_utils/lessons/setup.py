"""What every lesson uses: its first cell, and the check of what its text claims."""

import os
import warnings
from typing import TYPE_CHECKING

from course_utils._console import notify
from course_utils.models.libraries import quiet_libraries
from course_utils.profiles import Profile, detect_hardware, load_profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.runs.folder import library_versions
from course_utils.training.rates import with_rate

if TYPE_CHECKING:
    from course_utils.display.tables import Table


def start_lesson(profile: str = "auto") -> Profile:
    """Quieten the libraries, and return the profile fitted to this machine."""
    warnings.filterwarnings("ignore", message="IProgress not found")  # we use no widgets
    chosen = fit_to_hardware(load_profile(profile))
    described = load_profile("cpu").model_name
    if chosen.model_name not in ("tiny", described):
        notify(
            f"The text describes a run of {described}, under the cpu profile. With "
            f"{chosen.model_name} the ideas are the same, but go by what your own cells print."
        )
    quiet_libraries()
    return with_rate(chosen)


def setup_report(profile: Profile) -> "Table":
    """The profile, the hardware and the library versions."""
    from course_utils.display import table

    hardware = detect_hardware()
    gpu = f"{hardware.gpu}, {hardware.gpu_memory_gb:.0f} GB, CUDA {hardware.cuda}"
    other_gpu = "Apple's (MPS)" if hardware.apple_gpu else "none found, so no CUDA"
    rows = {
        "Profile": f"{profile.name}: {profile.description}",
        "Model": f"{profile.model_name}, in {profile.precision} on {profile.device}",
        "Processor": f"{hardware.cpu}, {hardware.cores} cores",
        "GPU": gpu if hardware.gpu else other_gpu,
        "Versions": ", ".join(f"{name} {number}" for name, number in library_versions().items()),
    }
    return table(["Set-up", ""], list(rows.items()))


def expect(holds: bool, claim: str) -> None:
    """Check an outcome that the text relies on, and say nothing if it holds.

    A learner gets a note on a miss, and carries on. With GRPO_COURSE_STRICT=1, as in the course's
    own full-length runs, a miss is an error.
    """
    if holds:
        return
    if os.environ.get("GRPO_COURSE_STRICT") == "1":
        raise AssertionError(f"The lesson says that {claim}, and in this run that is not so.")
    print(
        f"The text expects that {claim}, but not in your run. Training is random, and a short "
        "run or another model can fall short. You can carry on, or try more steps."
    )
