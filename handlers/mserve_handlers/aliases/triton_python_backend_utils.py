from mserve_handlers.triton.pb_utils import *  # noqa: F403
