"""Times libloss against its peers. `bench/run` sets it up and starts it.

A benchmark is one file in this folder with a list `SECTIONS`. Nothing else names it:

    def contenders(cell: Cell) -> dict[str, Contender]:
        x, t = make_data(cell.shape, cell.dtype)
        return {
            "libloss": torch_backward(libloss.torch.dice_loss, (x, t)),  # always first
            "PyTorch": torch_backward(dice, (x, t)),
            "torch.compile": torch_backward(compiled(dice), (x, t)),
        }

    SECTIONS = [
        Section(
            "dice",
            "Dice, forward and backward",
            against="PyTorch, eager and compiled",
            cells=[Cell("dice", "float32", (8, 21, 256, 256), 1, contenders, avx2=True)],
            targets=[each(4)],
        )
    ]

A section is a line of the summary and the chart in docs/performance.md, a table in
docs/performance-cells.md, and its targets in `bench/run --check`. sections.py describes the fields,
and frameworks.py wraps PyTorch and JAX. Import what is slow or optional inside `contenders`, and
list it in bench/requirements.txt. To try a file:

    bench/run --build build --only FILE --name PATTERN
"""
