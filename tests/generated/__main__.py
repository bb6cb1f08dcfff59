import faulthandler
import gc
import logging
import signal
import sys

import jax

jax.config.update("jax_num_cpu_devices", 8)  # Before any import makes an array.

from tests.generated.long_mode import main  # noqa: E402

logging.getLogger("graphlab").setLevel(logging.ERROR)  # Forced forms need not settle.
faulthandler.enable()
faulthandler.register(signal.SIGPROF, chain=True)  # A case that hangs says where, and is fatal.
gc.freeze()  # Collections would walk all of JAX again and again.
sys.exit(main())
