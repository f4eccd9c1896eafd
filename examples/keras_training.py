"""Train NN-Dragonnet with your own Keras script."""

import keras
import numpy as np

import nnci
from nnci.networks import DragonnetLoss, dragonnet

train, validation = nnci.datasets.make_confounded(random_state=0).split(seed=0)
center, scale = train.X.mean(), train.X.std()


def make_inputs_and_targets(data):
    # Neighbours are training rows only. With queries=None, each row is excluded from its search.
    means = nnci.neighbor_outcomes(
        train.X,
        train.y,
        treatment=train.treatment,
        queries=None if data is train else data.X,
        feature_weights=1 / scale,
    )
    x = ((data.X - center) / scale).to_numpy()
    y, means = ((values - train.y.mean()) / train.y.std() for values in (data.y, means))
    return [x, means], np.column_stack([y, data.treatment])


model = dragonnet(train.X.shape[1], neighbors=True, random_state=0)
model.compile(optimizer=keras.optimizers.Adam(1e-3), loss=DragonnetLoss())
validation_data = make_inputs_and_targets(validation)
model.fit(
    *make_inputs_and_targets(train),
    validation_data=validation_data,
    batch_size=64,
    epochs=30,
    callbacks=[keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True)],
    verbose=0,
)

control, treated, propensity, epsilon = model.predict(validation_data[0], verbose=0).T
effect = (treated - control) * train.y.std()
print(f"mean effect {effect.mean():.2f}, truth {validation.true_effect.mean():.2f}")
