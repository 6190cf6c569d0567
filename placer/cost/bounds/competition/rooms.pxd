# What refuter.py sees of rooms.py.

cdef class Line:
    cdef long size
    cdef int pattern
    cdef int twin
    cdef int flows_of_a_part
    cdef double[::1] logs, times_log  # as in `Refuter`
    cdef long work
    # From its `Ladder`
    cdef int position
    cdef double[:, ::1] rungs
    cdef int[::1] part_limits
    cdef double[:, ::1] volumes  # a row for each of those
    # On the present rung
    cdef double uncut_volume, inside_volume, outward_volume, across_volume
    cdef double whole_limit
    cdef double cut_limit
    cdef double mean_room
    cdef long least_part  # in any domain, and so in any node. It is `size` if none may cut.
    # In the present node
    cdef bint may_be_whole
    cdef long smallest  # of the parts that are cut
    cdef long largest
    cdef long allowance  # of rings that are cut, of pairs of an exchange, or of sends each way
    cdef long lone_allowance  # the same, for parts of one rank
    cdef long copies
    cdef double room  # the most of it and its twins, once a fill has been tried

    cdef void stand_on(self, int rung) noexcept
    cdef void take_volumes(self, long largest_part) noexcept
    cdef void enter_domain(self, double port, double nic, double outward, int nics) noexcept
    cdef void enter_switch(self, double outward) noexcept
    cdef bint may_be_cut(self) noexcept
    cdef double least_room(self, long fill) noexcept
    cdef double room_of_stages(self, long fill) noexcept
    cdef long _parts_within(self, long allowance) noexcept
    cdef double _room_of_cuts(self, long ranks) noexcept
    cdef double _room_of_exchange(self, long ranks) noexcept
    cdef double _room_of_parts(self, long ranks, long largest, long allowance) noexcept
