import base64

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def sending_to(peer):
    """The environment of a service that sends its webhooks there."""
    return {"DEFERRAL_WEBHOOK_URL": f"{peer.url}/hook", "DEFERRAL_WEBHOOK_SECRET": SECRET}


def verified(call):
    return Webhook(SECRET).verify(call.body, call.headers)
