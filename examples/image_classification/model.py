from torchvision.models.resnet import BasicBlock, ResNet


class ResNet18(ResNet):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2])
