"""Profiles: a model, its data and a recipe, chosen to suit the hardware."""

from course_utils.profiles.files import PROFILE_NAMES, load_profile
from course_utils.profiles.hardware import Hardware, detect_hardware
from course_utils.profiles.profile import OLD_OPTIONS, Profile

__all__ = [
    "OLD_OPTIONS",
    "PROFILE_NAMES",
    "Hardware",
    "Profile",
    "detect_hardware",
    "load_profile",
]
