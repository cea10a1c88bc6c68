"""The SVM problem in the primal, over the functions that some chosen rows span.

The rows are called landmarks, as in the Nyström method, and the model is also known as a
reduced-set SVM. The method follows Keerthi, Chapelle and DeCoste, "Building support vector machines
with reduced classifier complexity" (2006): landmarks are added greedily, between Newton steps.

`solver` is the way in. `exact_first` tries the exact solver, `stages` grows the landmarks,
`selection` chooses them, `basis` makes them orthonormal, and `primal` minimises over them, with its
`loss` and its `hessian`.
"""
