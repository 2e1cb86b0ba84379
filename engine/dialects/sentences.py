"""What each operator does, for those that share a binding and so cannot share its docstring."""

from __future__ import annotations

# Each pattern comes with the operators that it describes, and their words for its blank.
_PATTERNS = {
    "Gives the {} of each element.": {
        "Abs": "absolute value",
        "Acos": "inverse cosine",
        "Acosh": "inverse hyperbolic cosine",
        "Asin": "inverse sine",
        "Asinh": "inverse hyperbolic sine",
        "Atan": "inverse tangent",
        "Atanh": "inverse hyperbolic tangent",
        "Cos": "cosine",
        "Cosh": "hyperbolic cosine",
        "Erf": "Gauss error function",
        "Log": "natural logarithm",
        "Reciprocal": "reciprocal, 1 / x,",
        "Rsqrt": "reciprocal square root, 1 / sqrt(x),",
        "Sin": "sine",
        "Sinh": "hyperbolic sine",
        "Sqrt": "square root",
        "Square": "square",
        "Tan": "tangent",
        "Tanh": "hyperbolic tangent",
        "ComplexAbs": "magnitude",
        "Real": "real part",
        "Imag": "imaginary part",
    },
    "Tells where the first input is {} the second, with broadcasting.": {
        "Equal": "equal to",
        "NotEqual": "different from",
        "Greater": "greater than",
        "GreaterEqual": "greater than or equal to",
        "Less": "less than",
        "LessEqual": "less than or equal to",
    },
    "{}, element by element, with broadcasting.": {
        "Add": "Adds two inputs",
        "Sub Subtract": "Subtracts the second input from the first",
        "Mul Multiply": "Multiplies two inputs",
        "Div Divide": "Divides the first input by the second",
        "FloorDiv": "Divides the first input by the second and rounds down",
        "Mod": "Gives the remainder of a division, with the sign of the first input",
        "FloorMod": "Gives the remainder of a division, with the sign of the second input",
        "Pow Power": "Raises the first input to the power of the second",
        "Maximum": "Takes the larger of two inputs",
        "Minimum": "Takes the smaller of two inputs",
        "SquaredDifference": "Squares the difference of two inputs",
        "LogicalAnd": "Tells where both inputs are true",
        "LogicalOr": "Tells where at least one input is true",
        "LogicalXor": "Tells where exactly one input is true",
        "BitwiseAnd": "Keeps the bits that both inputs have set",
        "BitwiseOr": "Sets the bits that either input has set",
        "BitwiseXor": "Sets the bits in which two inputs differ",
        "RightShift": "Shifts the bits of the first input to the right by the second",
    },
    "{} along the given axes.": {
        "ReduceSum Sum": "Adds up the elements",
        "ReduceMean Mean": "Averages the elements",
        "ReduceProd": "Multiplies the elements together",
        "ReduceMax": "Finds the largest element",
        "ReduceMin": "Finds the smallest element",
        "ReduceL1": "Adds up the absolute values",
        "ReduceL2": "Gives the Euclidean norm",
        "ReduceSumSquare": "Adds up the squares",
        "ReduceLogSum": "Gives the logarithm of the sum",
        "ReduceLogSumExp": "Gives the logarithm of the sum of the exponentials",
        "ReduceAll ReduceAnd ReduceLogicalAnd": "Tells whether all elements are true",
        "ReduceAny ReduceOr ReduceLogicalOr": "Tells whether any element is true",
        "DFT": "Gives the Fourier transform of complex numbers",
        "IDFT": "Gives the inverse Fourier transform of complex numbers",
        "RDFT": "Gives the Fourier transform of a real signal",
        "IRDFT": "Recovers a real signal from its Fourier transform",
    },
    "Runs {}.": {
        "RNNCell": "one step of a plain recurrent network",
        "GRUCell": "one step of a gated recurrent unit (GRU)",
        "LSTMCell": "one step of a long short-term memory (LSTM)",
        "RNNSequence": "a plain recurrent network over a sequence",
        "GRUSequence": "a gated recurrent unit (GRU) over a sequence",
        "LSTMSequence": "a long short-term memory (LSTM) over a sequence",
        "Loop": "its body a given number of times, or for as long as a condition holds",
        "TensorIterator": "its body once for each part of its inputs",
    },
    "{}.": {
        "Exp": "Raises e to the power of each element",
        "Ceil Ceiling": "Rounds each element up to a whole number",
        "Floor": "Rounds each element down to a whole number",
        "Round": "Rounds each element to the nearest whole number",
        "Neg Negative": "Changes the sign of each element",
        "Sign": "Gives -1, 0 or 1 for each element, by its sign",
        "IsFinite": "Tells which elements are neither NaN nor infinite",
        "IsNaN": "Tells which elements are NaN",
        "LogicalNot": "Turns true into false, and false into true",
        "BitwiseNot": "Inverts every bit of each element",
        "Relu": "Sets negative elements to 0",
        "Relu6": "Limits each element to the range from 0 to 6",
        "Relu0To1": "Limits each element to the range from 0 to 1",
        "ReluN1To1": "Limits each element to the range from -1 to 1",
        "Elu": "Replaces each negative element by exp(x) - 1",
        "Selu": "Replaces each negative element by alpha * (exp(x) - 1), and scales all by gamma",
        "Sigmoid Logistic": "Squashes each element to between 0 and 1, by 1 / (1 + exp(-x))",
        "HSigmoid": "Approximates the sigmoid by (x + 3) / 6, limited to the range from 0 to 1",
        "HardSigmoid": "Approximates the sigmoid by x * alpha + beta, limited to 0 to 1",
        "HSwish HardSwish": "Multiplies each element by (x + 3) / 6, limited to 0 to 1",
        "Mish": "Multiplies each element by tanh(log(1 + exp(x))), a smooth form of ReLU",
        "SoftPlus": "Gives log(1 + exp(x)) of each element, a smooth form of ReLU",
        "SoftSign": "Squashes each element to between -1 and 1, by x / (1 + abs(x))",
        "Softmax": "Turns scores into probabilities that add up to 1 along an axis",
        "LogSoftmax": "Turns scores into the logarithms of probabilities along an axis",
        "ArgMax": "Finds the index of the first largest element along the axis",
        "ArgMin": "Finds the index of the first smallest element along the axis",
        "AveragePool2D": "Averages each window of each channel",
        "MaxPool2D": "Takes the largest element of each window of each channel",
        "Convolution Conv2D": "Slides learned filters over the input, one for each output channel",
        "GroupConvolution": "Convolves each group of channels with filters of its own",
        "DepthwiseConv2D": "Convolves each channel with filters of its own",
        "ConvolutionBackpropData Deconvolution": "Enlarges the input by a transposed convolution",
        "GroupConvolutionBackpropData": "Applies a transposed convolution to groups of channels",
        "FullyConnected InnerProduct": "Multiplies each flattened item by weights, and adds biases",
        "LRN Norm": "Divides each element by a power of the mean square around it",
        "FakeQuantize Quantize": "Rounds to evenly spaced levels, as quantising would",
        "DepthToSpace": "Moves channels into blocks of pixels",
        "SpaceToDepth": "Moves blocks of pixels into channels",
        "SpaceToBatch SpaceToBatchND": "Pads, and moves interleaved pixels into the batch",
        "BatchToSpace BatchToSpaceND": "Interleaves items of the batch as pixels, and crops",
        "Split Slice": "Cuts an axis into parts",
        "VariadicSplit": "Cuts an axis into parts of the given lengths",
        "Pad": "Adds zeros before and after each axis",
        "PadV2": "Adds a given value before and after each axis",
        "ResizeBilinear": "Resizes images by blending the four nearest pixels",
        "ResizeNearestNeighbor": "Resizes images by taking the nearest pixel",
        "Select SelectV2": "Takes a where the condition holds, and otherwise b",
        "InputCurve": "Takes colours to the values that the network was trained on",
        "OutputCurve": "Takes the network's values back to colours",
    },
}


def _plain(op_type: str) -> str:
    """The formats spell one name in several ways, such as FloorMod and FLOOR_MOD."""
    return op_type.replace("_", "").lower()


_SENTENCES = {
    _plain(op_type): pattern.format(words)
    for pattern, entries in _PATTERNS.items()
    for types, words in entries.items()
    for op_type in types.split()
}


def one_of_several(op_type: str, shared: str) -> str:
    """The operator's own sentence, in place of the first of the text that it shares."""
    own = _SENTENCES.get(_plain(op_type))
    return f"{own} {shared.partition('. ')[2]}".strip() if own else shared
