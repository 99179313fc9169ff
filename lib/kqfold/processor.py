"""What kernels must know of the processor that numba compiles for, which `NUMBA_CPU_FEATURES` can make a lesser one."""

import numba
from numba.core.codegen import get_host_cpu_features

_ASKED: str | None = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
# AVX-512 has 32 vector registers of 64 bytes. AVX2 and NEON have a quarter of that: 512 bytes in all.
WIDE = "+avx512f" in (get_host_cpu_features() if _ASKED is None else _ASKED).split(",")
