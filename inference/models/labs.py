"""The lab encoders."""

import torch
from torch import Tensor, nn

from inference.design import Design
from inference.inputs import Floats, Integers
from inference.models import Files
from inference.models.forest import Forests
from inference.models.parts import Infusion, LabEncoder, LabFeatures, dense_layers
from inference.models.scaling import Scaling

_CHANNELS = 16


class Leaves(LabEncoder):
    """Embeds the multi-hot vector of leaves, a position for each tree, and passes on the trees' logits."""

    values: Tensor

    def __init__(self, scaling: Scaling, forests: Forests) -> None:
        super().__init__()
        self._scaling = scaling
        self._forests = forests
        self.register_buffer("values", torch.tensor(forests.values).float(), persistent=False)
        self.embedding = nn.Parameter(torch.zeros(len(forests.values), _CHANNELS))
        self.trust = nn.Parameter(torch.ones(()))
        self.pool = Infusion(_CHANNELS)
        self.width = self.pool.width

    def prepare(self, labs: Floats, folds: Integers | None = None) -> Tensor:
        return torch.from_numpy(self._forests.leaves(self._scaling.filled(labs), folds))

    def forward(self, prepared: Tensor) -> LabFeatures:
        states = nn.functional.embedding_bag(prepared.flatten(0, 2), self.embedding, mode="mean")
        vector = self.pool(states.view(len(prepared), -1, _CHANNELS))
        return LabFeatures(vector, logits=self.trust * self.values[prepared].sum(1).mean(1))

    def files(self) -> Files:
        return {**self._scaling.files(), **self._forests.files()}


class Values(LabEncoder):
    """The scaled values as they are."""

    def __init__(self, scaling: Scaling, design: Design) -> None:
        super().__init__()
        self._scaling = scaling
        self.width = scaling.width

    def prepare(self, labs: Floats) -> Tensor:
        return torch.from_numpy(self._scaling.scaled(labs)).float()

    def forward(self, prepared: Tensor) -> LabFeatures:
        return LabFeatures(prepared)

    def files(self) -> Files:
        return self._scaling.files()


class InfusedValues(Values):
    """The scaled values for attentive fusion, as a stream with one position."""

    def __init__(self, scaling: Scaling, design: Design) -> None:
        super().__init__(scaling, design)
        self.pool = Infusion(scaling.width)
        self.width = self.pool.width

    def forward(self, prepared: Tensor) -> LabFeatures:
        return LabFeatures(self.pool(prepared[:, None]))


class Autoencoder(Values):
    """Six layers that restore the values from a corrupted copy. The head reads the middle one."""

    def __init__(self, scaling: Scaling, design: Design) -> None:
        super().__init__(scaling, design)
        self.width = 64
        self.encoder = nn.Sequential(
            *dense_layers([scaling.width, 256, 128], 0, False), nn.Linear(128, self.width)
        )
        self.decoder = nn.Sequential(
            *dense_layers([self.width, 128, 256], 0, False), nn.Linear(256, scaling.width)
        )

    def forward(self, prepared: Tensor) -> LabFeatures:
        if not self.training:
            return LabFeatures(self.encoder(prepared))
        code = self.encoder(nn.functional.dropout(prepared, 0.1) + 0.2 * torch.randn_like(prepared))
        return LabFeatures(code, penalty=nn.functional.mse_loss(self.decoder(code), prepared))


class Tabular(Values):
    """fastai's tabular network, at its usual widths."""

    def __init__(self, scaling: Scaling, design: Design) -> None:
        super().__init__(scaling, design)
        self.width = 100
        self.layers = nn.Sequential(*dense_layers([scaling.width, 200, self.width], design.dropout, True))

    def forward(self, prepared: Tensor) -> LabFeatures:
        return LabFeatures(self.layers(prepared))


def value_encoder(scaling: Scaling, design: Design) -> Values:
    raw = InfusedValues if design.fusion == "attentive" else Values
    return {"raw": raw, "autoencoder": Autoencoder, "tabular": Tabular}[str(design.labs)](scaling, design)
