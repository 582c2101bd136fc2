"""The type-II fuzzy multilayer perceptron (F-MLP). Training requires torch; inference requires only numpy.

Equation numbers refer to Ali et al., Frontiers in Medicine 7:297, 2020.
"""
