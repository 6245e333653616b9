"""Classic networks, which the other examples train and time."""

from primlib import nn


def lenet5(classes: int = 10) -> nn.Sequential:
    """LeNet-5, for images of 1x32x32."""
    return nn.Sequential(
        *(nn.Conv(6, 5), nn.ReLU(), nn.MaxPool(2)),
        *(nn.Conv(16, 5), nn.ReLU(), nn.MaxPool(2)),
        *(nn.Flatten(), nn.Linear(120), nn.ReLU(), nn.Linear(84), nn.ReLU(), nn.Linear(classes)),
    )


def classifier(classes: int) -> nn.Sequential:
    hidden = nn.Linear(4096), nn.ReLU(), nn.Dropout(0.5)
    return nn.Sequential(nn.Flatten(), *hidden, *hidden, nn.Linear(classes))


def alexnet(classes: int = 1000) -> nn.Sequential:
    norm = nn.LRN(5, k=2)
    pool = nn.MaxPool(3, strides=2)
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
        for _ in range(depth):
            layers += [nn.Conv(channels, 3, padding=1), nn.ReLU()]
        layers.append(nn.MaxPool(2))
    return nn.Sequential(features=nn.Sequential(*layers), classifier=classifier(classes))


def normed(channels: int, kernel: int, strides: int = 1) -> list[nn.Layer]:
    """A convolution and its batch norm."""
    return [nn.Conv(channels, kernel, strides=strides, padding=kernel // 2, bias=False), nn.BatchNorm()]


def residual_block(inputs: int, width: int, outputs: int, strides: int, bottleneck: bool) -> nn.Residual:
    if bottleneck:
        body = [*normed(width, 1), nn.ReLU(), *normed(width, 3, strides), nn.ReLU(), *normed(outputs, 1)]
    else:
        body = [*normed(width, 3, strides), nn.ReLU(), *normed(outputs, 3)]
    shortcut = None if outputs == inputs else nn.Sequential(*normed(outputs, 1, strides))
    return nn.Residual(nn.Sequential(*body), shortcut)


def resnet(depths: tuple[int, ...], bottleneck: bool = False, classes: int = 1000) -> nn.Sequential:
    stages = {}
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        outputs = 4 * width if bottleneck else width
        blocks: list[nn.Layer] = []
        for number in range(depth):
            halves_image = stage > 0 and number == 0
            blocks += [residual_block(channels, width, outputs, 2 if halves_image else 1, bottleneck), nn.ReLU()]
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
