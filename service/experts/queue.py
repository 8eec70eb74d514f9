"""People, who claim and answer cases through /reviews."""

from service.experts.protocol import Expert, Handover


class QueueExpert(Expert):
    kind = "queue"
    handover = Handover.QUEUE
