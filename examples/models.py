"""Classic networks, which the other examples train and time."""

from primlib import nn


def lenet5(classes: int = 10) -> nn.Sequential:
    """For 1x32x32 images."""
    return nn.Sequential(
        *(nn.Conv(6, 5), nn.ReLU(), nn.MaxPool(2)),
        *(nn.Conv(16, 5), nn.ReLU(), nn.MaxPool(2)),
        *(nn.Flatten(), nn.Linear(120), nn.ReLU(), nn.Linear(84), nn.ReLU(), nn.Linear(classes)),
    )


def classifier(classes: int) -> nn.Sequential:
    hidden = nn.Linear(4096), nn.ReLU(), nn.Dropout(0.5)
    return nn.Sequential(nn.Flatten(), *hidden, *hidden, nn.Linear(classes))


def alexnet(classes: int = 1000) -> nn.Sequential:
    norm, pool = nn.LRN(5, k=2), nn.MaxPool(3, strides=2)
    features = nn.Sequential(
        *(nn.Conv(96, 11, strides=4, padding=2), nn.ReLU(), norm, pool),
        *(nn.Conv(256, 5, padding=2, groups=2), nn.ReLU(), norm, pool),
        *(nn.Conv(384, 3, padding=1), nn.ReLU()),
        *(nn.Conv(384, 3, padding=1, groups=2), nn.ReLU()),
        *(nn.Conv(256, 3, padding=1, groups=2), nn.ReLU(), pool),
    )
    return nn.Sequential(features=features, classifier=classifier(classes))


def vgg(depths: tuple[int, ...], classes: int = 1000) -> nn.Sequential:
    layers: list[nn.Layer] = []
    for channels, depth in zip((64, 128, 256, 512, 512), depths):
        layers += [*[nn.Conv(channels, 3, padding=1), nn.ReLU()] * depth, nn.MaxPool(2)]
    return nn.Sequential(features=nn.Sequential(*layers), classifier=classifier(classes))


def normed(channels: int, kernel: int, strides: int = 1) -> list[nn.Layer]:
    return [nn.Conv(channels, kernel, strides=strides, padding=kernel // 2, bias=False), nn.BatchNorm()]


def resnet(depths: tuple[int, ...], bottleneck: bool = False, classes: int = 1000) -> nn.Sequential:
    stages, channels = {}, 64
    for stage, depth in enumerate(depths):
        blocks, width = list[nn.Layer](), 64 << stage
        for number in range(depth):
            strides, outputs = 2 if stage and not number else 1, 4 * width if bottleneck else width
            body = [*normed(width, 1), nn.ReLU()] if bottleneck else []
            body += [*normed(width, 3, strides), nn.ReLU(), *normed(outputs, 1 if bottleneck else 3)]
            shortcut = nn.Sequential(*normed(outputs, 1, strides)) if outputs != channels else None
            blocks += [nn.Residual(nn.Sequential(*body), shortcut), nn.ReLU()]
            channels = outputs
        stages[f"stage{stage + 1}"] = nn.Sequential(*blocks)
    stem = nn.Sequential(*normed(64, 7, 2), nn.ReLU(), nn.MaxPool(3, strides=2, padding=1))
    return nn.Sequential(stem=stem, **stages, head=nn.Sequential(nn.AvgPool(), nn.Flatten(), nn.Linear(classes)))


MODELS = {
    "lenet5": lenet5(),
    "alexnet": alexnet(),
    "vgg11": vgg((1, 1, 2, 2, 2)),
    "vgg16": vgg((2, 2, 3, 3, 3)),
    "vgg19": vgg((2, 2, 4, 4, 4)),
    "resnet18": resnet((2, 2, 2, 2)),
    "resnet34": resnet((3, 4, 6, 3)),
    "resnet50": resnet((3, 4, 6, 3), bottleneck=True),
}
