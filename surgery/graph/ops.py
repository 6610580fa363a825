"""The one table of what we know about operators, beyond what their schemas say."""


def names(text: str) -> frozenset[str]:
    """The set of the words in a text."""
    return frozenset(text.split())


# Each element of the result depends on the same element of each input, after broadcasting.
INEQUALITIES = names("Less LessOrEqual Greater GreaterOrEqual")
COMPARISONS = INEQUALITIES | {"Equal"}
PREDICATES = COMPARISONS | names("IsNaN IsInf")  # their result is bool, whatever they read
BROADCASTING = COMPARISONS | names(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or PRelu Pow Sub Sum Where Xor"
)
UNARY = names(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
ELEMENTWISE = UNARY | BROADCASTING
COMMUTATIVE = names("Add Mul Max Min Sum And Or Xor Equal")  # given two inputs

# The result holds only elements of the data input.
RESHAPES = names("Identity Reshape Flatten Squeeze Unsqueeze")  # all of them, in the same order
COPYING = RESHAPES | names(  # any of them, in any order and any number of times
    "Transpose DepthToSpace SpaceToDepth Slice Split Concat Expand Tile Gather GatherElements GatherND"
)

REDUCTIONS = names(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)
NORMALISING = names(  # by statistics of their own input
    "GroupNormalization InstanceNormalization LayerNormalization LogSoftmax LpNormalization RMSNormalization Softmax"
)
PRODUCTS = names("Conv ConvTranspose MatMul Gemm Einsum")
ATTENTIONS = names("Attention MultiHeadAttention GroupQueryAttention")
RECURRENT = names("LSTM GRU RNN")
SHAPE_READERS = names("Shape Size")  # they read no element

# The attributes that name an element type.
TYPE_ATTRIBUTES = names("to dtype output_dtype output_datatype stash_type softmax_precision precision")

# Dropout is random too in training mode, which `schema.is_random` adds.
RANDOM = names("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial")

# Quantised ops, ONNX Runtime's own included.
QDQ = names("QuantizeLinear DequantizeLinear")
QUANTISING = names(  # they round an activation to an integer grid, so a tiny change can move a result by a whole step
    """QuantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM QAttention QGemm QLinearAdd
    QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMatMul QLinearMul
    QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere"""
)
QUANTISED = QUANTISING | names(  # they read or write values on such a grid
    "DequantizeLinear ConvInteger MatMulInteger MatMulIntegerToFloat MatMulNBits GatherBlockQuantized"
)
