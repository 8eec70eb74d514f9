"""No expert of ours: the caller is told to defer, and consults its own."""

from service.experts.protocol import Expert, Handover


class NoExpert(Expert):
    kind = "none"
    handover = Handover.CALLER
