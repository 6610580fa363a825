from tests.corpus.build import RECIPES, main

main(RECIPES)
