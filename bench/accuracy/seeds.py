"""The name of each design, and the key that seeds its random stream."""

# A design's seed key is its name, except for these. Changing a key changes the design's draws.
_SEED_KEYS = {
    "heteroscedastic_noise": "uneven_noise",
    "binary_outcome": "yes_or_no",
    "tail_effect": "jackpots",
    "heteroscedastic_wages": "uneven_wage_noise",
    "binary_turnout": "yes_or_no_turnout",
    "smooth_with_poor_overlap": "smooth_with_thin_overlap",
    "few_large_strata": "few_large_sites",
    "missing_completely_at_random": "blank_at_random",
    "missing_by_arm_and_covariate": "blank_by_arm_and_covariate",
    "confounding_only_if_observed": "blank_and_unused",
    "missing_in_an_interaction": "blank_in_an_interaction",
    "attrition_by_effect_modifier": "those_who_gain_drop_out",
    "attrition_in_one_arm": "the_sick_drop_out_of_one_arm",
    "declared_propensity": "declared_chances",
}


def get_design_name(design) -> str:
    """Return the name of the function `design`, without its `make_` or `compute_` prefix."""
    return design.__name__.partition("_")[2]


def get_seed_key(design) -> bytes:
    name = get_design_name(design)
    return _SEED_KEYS.get(name, name).encode()
