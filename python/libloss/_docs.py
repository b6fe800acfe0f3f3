"""The text that several docstrings share, and the decorator that puts it in place."""

import re
from typing import TypeVar

Documented = TypeVar("Documented")

_PLACEHOLDER = re.compile(r"(?m)^( *)\{([\w ]+)\}$")


def sections(docstring: str) -> dict[str, str]:
    """Splits a docstring in NumPy's style, and gives each section's text by its title.

    The text before the first title has the title "".
    """
    parts = ["", *re.split(r"\n\n(.+)\n-+\n", docstring)]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(parameters: str) -> dict[str, str]:
    """Splits a list of parameters in NumPy's style, and gives each one's text by its name."""
    return {name: entry for entry, name in re.findall(r"(?m)^((\w+).*(?:\n .*)*)", parameters)}


class SharedText:
    """A decorator that replaces a docstring's line "{axis threads}" by the texts of those names.

    The names are those in a list of `parameters`, those of `passages`, which may hold such lines
    too, and those that `base` knows.
    """

    def __init__(self, parameters: str, base: "SharedText | None" = None, **passages: str) -> None:
        self._texts: dict[str, str] = (base._texts if base else {}) | entries(parameters)
        for name, passage in passages.items():
            self._texts[name] = self.fill(passage.strip("\n"))

    def __call__(self, documented: Documented) -> Documented:
        if documented.__doc__:  # python -OO removes it
            documented.__doc__ = self.fill(documented.__doc__)
        return documented

    def fill(self, text: str) -> str:
        return _PLACEHOLDER.sub(self._indented, text)

    def _indented(self, line: re.Match[str]) -> str:
        text = "\n".join(self._texts[name] for name in line[2].split())
        return line[1] + text.replace("\n", "\n" + line[1])


# The NumPy functions' text, of which libloss.torch uses some too.
documented = SharedText(
    """
reduction : {"mean", "batchmean", "sum", "none"}, default "mean"
    "mean" divides the sum of the weighted terms by their total weight, and "batchmean" by the
    total weight of the rows. "none" gives the array of weighted terms.
divisor : float, optional
    What a mean divides by instead, such as the size of a batch that is evaluated in parts.
gradient_scale : float, optional
    Multiplies the derivatives, and not the value.
sample_weight : array_like, optional
    A weight for each row, or for each element if the loss has a term for each and the target
    does not hold labels. A weight of 2 counts a row twice, and 0 leaves it out.
class_weight : array_like of shape (classes,), optional
    A weight for each class or output.
ignore_index : int, optional
    A label whose rows are left out. The target must then hold labels.
labels : bool, optional
    Whether the target holds a class number for each row, which stands for a one-hot row. By
    default it does if it lacks the axis of classes, and the loss is one of several classes.
axis : int, default -1
    The axis of the classes, or of a sample's outputs. The other axes number the rows.
value : bool, default True
    Whether to compute the value.
grad : bool, default True
    Whether to compute the gradient.
out : ndarray, optional
    An array of the prediction's shape to write the gradient into.
hess : bool, default False
    Whether to compute the diagonal of the Hessian.
direction : array_like, optional
    With this array of the prediction's shape, `hess` is the whole Hessian times it.
hess_out : ndarray, optional
    An array of the prediction's shape to write `hess` into.
dtype : data-type, optional
    The floating type of the arrays in the result. By default it is the prediction's.
threads : int, optional
    The most threads to use. By default it is `libloss.get_num_threads()`.
label_smoothing : float, default 0.0
    The share of the target, from 0 to 1, that is spread evenly over the classes.
pos_weight : float or array_like, optional
    Multiplies the part -t log h. It is one number, or one for each class or element.
log_floor : float, optional
    The lowest value of a probability's logarithm, such as PyTorch's -100. By default it is the
    logarithm of the smallest normal number.
denominator_floor : float, optional
    The lowest value that a derivative divides by, such as PyTorch's 1e-12. By default it is the
    smallest normal number.
softcap : float, optional
    With a cap c, each logit z becomes c tanh(z / c), before any temperature applies.
temperature : float, default 1.0
    Divides the logits before the softmax.
z_loss : float, default 0.0
    Adds this multiple of the squared log-sum-exp of a row's logits to the row's term.
entropy_weight : array_like, optional
    Adds this multiple of the entropy of a row's softmax to the row's term. It has a value for
    each row, and cannot be combined with `hess`.
log_sum_exp : bool, default False
    Whether to compute the log-sum-exp of each row's logits.
arg_max : bool, default False
    Whether to find each row's first class with the largest logit.
entropy : bool, default False
    Whether to compute the entropy of each row's softmax.
target_grad : bool, default False
    Whether to compute the gradient with respect to the target.
target_out : ndarray, optional
    An array to write the gradient with respect to the target into.
activation : {None, "sigmoid", "softmax"}, default None
    What is applied to the prediction first. Derivatives are with respect to its input.
gamma : float, default 2.0
    The higher it is, the less easy examples count. At 0 the loss is the cross-entropy.
beta : float, default 0.5
    The teacher's share of the mixture, above 0 and below 1.
smooth : float, default 0.0
    The constant in the formula. Without it, a class that the target lacks has the term 1.
per_sample : bool, default False
    Whether each index of the first axis has its own sums, and so its own terms.
skip_absent : bool, default False
    Whether the mean leaves out the classes that the target lacks.
ce_weight : float, default 0.0
    Adds this multiple of the mean cross-entropy to the loss.
include_background : bool, default True
    Whether the mean includes class 0. It stays in the softmax and the cross-entropy either way.
squared : bool, default False
    Whether `alpha sum((p - t)^2)` replaces `alpha FP + beta FN`, so that the term is 0 at p = t
    for a soft target too. `alpha` and `beta` must then be equal.
data_range : float
    The largest possible value of a pixel less the smallest, such as 1 or 255.
window : int, default 11
    The side of the Gaussian window. It is odd, and from 3 to 63.
sigma : float, default 1.5
    The standard deviation of the window.
k1 : float, default 0.01
    Keeps the comparison of the means stable where they are near 0.
k2 : float, default 0.03
    Keeps the comparison of the variances stable where they are near 0.
""",
    reducing="{reduction divisor gradient_scale sample_weight}",
    classes="{class_weight ignore_index labels axis}",
    first_order="{value grad out dtype threads}",
    second_order="{value grad out hess direction hess_out dtype threads}",
    usual="{reducing classes second_order}",
    regression="""
prediction : array_like of shape (samples,) or (..., outputs)
    The predicted values.
target : array_like
    The true values, in the prediction's shape.
""",
    log_means="""
prediction : array_like of shape (samples,) or (..., outputs)
    The logarithms z of the predicted means.
""",
    binary_logits="""
prediction : array_like of shape (samples,) or (..., outputs)
    The logits z of the positive class.
""",
    binary_target="""
target : array_like
    The probabilities t of the positive class, often 0 or 1, in the prediction's shape.
""",
    scores_and_signs="""
prediction : array_like of shape (samples,) or (..., outputs)
    The scores z.
target : array_like
    In the prediction's shape: 1 for the positive class, and 0 or -1 for the negative one.
""",
    logits="""
prediction : array_like of shape (..., classes)
    The logits z. A logit of -inf masks its class.
""",
    log_probabilities="""
prediction : array_like of shape (..., classes)
    The logarithms z of the predicted probabilities.
""",
    class_target="""
target : array_like of shape (...) or (..., classes)
    Each row's class number, from 0, or its probabilities t of the classes.
""",
    class_numbers="""
target : array_like of shape (...)
    Each row's class number y, from 0.
""",
    student_and_teacher="""
prediction : array_like of shape (..., classes)
    The student's logits.
target : array_like of shape (..., classes)
    The teacher's logits.
""",
    scores_and_margin="""
prediction : array_like of shape (..., classes)
    The scores z.
{class_numbers}
margin : float, default 1.0
    By how much the right class should beat each other one.
""",
    shard="""
prediction : array_like of shape (..., classes)
    The logits of this shard's classes.
target : array_like of shape (...) or (..., classes)
    Each row's class number in the whole vocabulary, or its probabilities of this shard's classes.
""",
    place="""
first_class : int
    The number of this shard's first class in the whole vocabulary.
vocabulary : int
    The number of classes in all the shards. Class weights are for all of them.
""",
    jensen_shannon="""
With the student's softmax q, the teacher's softmax p and their mixture
`m = beta p + (1 - beta) q`, each row has the term

    beta KL(p || m) + (1 - beta) KL(q || m)
""",
    overlap="""
With the probabilities p and the targets t, each class has three sums over the batch, and a term:

    I = sum(p t)    FP = sum(p (1 - t))    FN = sum((1 - p) t)

    term = 1 - (I + smooth / 2) / (I + alpha FP + beta FN + smooth / 2)

The loss is the mean of the terms, so a small class counts as much as a large one.
""",
    overlap_activation="""
activation : {"softmax", "sigmoid", None}, default "softmax"
    What turns the logits into p. The sigmoid suits classes that may overlap. With None, the
    probabilities are given instead of logits.
""",
    overlap_costs="""
alpha, beta : float, default 0.5
    The costs of a false positive and of a false negative. The defaults give Dice's loss, and 1
    for both gives Jaccard's.
""",
    result_and_options="""
Returns
-------
Result
    It unpacks as (value, grad): the loss, and its gradient with respect to the prediction, in
    the prediction's shape. Any other output that was asked for is an attribute.

Other Parameters
----------------
""",
    focal_paper="""
T.-Y. Lin, P. Goyal, R. Girshick, K. He and P. Dollár, "Focal loss for dense object detection",
ICCV, 2017.
""",
    jensen_shannon_paper="""
J. Lin, "Divergence measures based on the Shannon entropy", IEEE Transactions on Information
Theory 37, 1991.
""",
    ssim_paper="""
Z. Wang, A. C. Bovik, H. R. Sheikh and E. P. Simoncelli, "Image quality assessment: from error
visibility to structural similarity", IEEE Transactions on Image Processing 13, 2004.
""",
    ms_ssim_paper="""
Z. Wang, E. P. Simoncelli and A. C. Bovik, "Multiscale structural similarity for image quality
assessment", Asilomar Conference on Signals, Systems and Computers, 2003.
""",
    distillation_paper="""
G. Hinton, O. Vinyals and J. Dean, "Distilling the knowledge in a neural network",
arXiv:1503.02531, 2015.
""",
    overlap_papers="""
F. Milletari, N. Navab and S.-A. Ahmadi, "V-Net: fully convolutional neural networks for
volumetric medical image segmentation", 3DV, 2016.

S. S. M. Salehi, D. Erdogmus and A. Gholipour, "Tversky loss function for image segmentation
using 3D fully convolutional deep networks", arXiv:1706.05721, 2017.
""",
)
