"""``nnci demo``."""

import sys
from typing import Annotated

from typer import Option

import nnci
from nnci.cli import options
from nnci.cli.descriptions import print_wrapped


def demo(
    rows: Annotated[int, Option(min=200, help="The number of people to generate.")] = 2000,
    seed: options.Seed = 0,
) -> None:
    """Estimate a known effect from generated data, offline."""
    from nnci.datasets import make_confounded
    from nnci.inference import difference_in_means

    data = make_confounded(rows, random_state=seed)
    assert data.true_effect is not None
    introduction = (
        f"A generated study of {rows:,} patients. The sicker ones get a therapy more often, "
        "so comparing the two groups' recovery scores is misleading."
    )
    print_wrapped([introduction], sys.stdout)
    model = nnci.NNDragonnet(random_state=seed, verbose=True)
    model.fit(data.X, data.y, treatment=data.treatment)
    ate = model.ate()
    low, high = ate.interval
    error = ((model.effect() - data.true_effect) ** 2).mean() ** 0.5
    print(
        f"\nAverage effect of the therapy\n"
        f"  true                 {data.true_effect.mean():6.2f}\n"
        f"  NN-Dragonnet         {ate.value:6.2f}   (95% interval {low:.2f} to {high:.2f})\n"
        f"  difference in means  {difference_in_means(model.cross_fit()).value:6.2f}\n"
        f"Each patient's own effect\n"
        f"  true spread (sd)     {data.true_effect.std():6.2f}\n"
        f"  error (root PEHE)    {error:6.2f}\n"
        "\nFor your own table, see: nnci estimate --help"
    )
