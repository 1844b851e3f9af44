"""How the built-in handlers turn an image into a tensor."""

from mserve_handlers.extras import require

require("torchvision", "vision")

from torchvision import transforms  # noqa: E402

FULL_SIZE = transforms.Compose([transforms.ToTensor()])


def imagenet() -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )
