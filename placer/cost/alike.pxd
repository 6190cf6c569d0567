# What other compiled modules see of alike.py.

cdef class Fingerprints:
    cdef int[::1] device_of, members, starts, phase_starts
    cdef unsigned long long[::1] of_device, of_place, of_kind
    cdef unsigned long long of_phase(self, int phase) noexcept
