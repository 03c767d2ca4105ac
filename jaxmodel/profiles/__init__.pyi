from .profile import Kernel as Kernel
from .profile import Profile as Profile
