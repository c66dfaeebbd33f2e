"""`scipy.fft`, which has the transforms of `np.fft` under other names."""

from plait.frontends.numpy.routines.fourier import register

register("scipy")
