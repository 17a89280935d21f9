"""`longfold recipes`."""

from typing import Annotated

from typer import Argument

from longfold.engines.recipes import DEFAULT_RECIPE, RECIPE_GROUPS, get_recipe
from longfold.reporting.terminal import print_line, print_table


def recipes(
    name: Annotated[str | None, Argument(help="Show this recipe's settings.")] = None,
) -> None:
    """List the kinds of model, or the settings of one."""
    if name is None:
        for title, group in RECIPE_GROUPS.items():
            rows = [[recipe.name, recipe.summary] for recipe in group]
            print_table(["Recipe", title], rows, text_column=1)
            print_line()
        print_line(f"The default is {DEFAULT_RECIPE}. With time to spare, let --budget 10m choose.")
        print_line("`longfold recipes NAME` shows a recipe's settings.")
        return
    recipe = get_recipe(name)
    print_line(f"{name}: {recipe.summary}. Change a setting with --set KEY=VALUE.")
    descriptions = recipe.get_descriptions()
    rows = [
        [key, value, recipe.paper.get(key, ""), descriptions[key]]
        for key, value in recipe.settings().items()
    ]
    headers = ["Setting", "Default", "--paper" if recipe.paper else "", "Meaning"]
    print_table(headers, rows, text_column=3)
