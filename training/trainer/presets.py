"""The papers' recipes: section 5.1 of Liu et al., and appendix H.2 of Narasimhan et al."""

from dataclasses import replace

from training.trainer.recipe import Recipe

# Liu gives no momentum; this is the usual 0.9.
_LIU = Recipe(200, 0.1, 128, "sgd", weight_decay=5e-4, warm_up=0, augment=True, ova_batch_norm=True)

PRESETS = {
    "liu-cifar10": replace(_LIU, arch="resnet18"),
    "liu-cifar100": replace(_LIU, arch="wrn28", epochs=400),
    "narasimhan-cifar": Recipe(
        256,
        1.0,
        1024,
        "sgd",
        weight_decay=1e-4,
        warm_up=15 / 256,
        tenfold_drops=(96 / 256, 192 / 256, 224 / 256),
        augment=True,
    ),
    "narasimhan-imagenet": Recipe(90, 0.4, 512, "sgd", weight_decay=5e-4, warm_up=5 / 90, augment=True),
}
