"""Rewriting of an ONNX graph for one image, so that it computes the second pass only if its result is selected.

The torch module computes both passes and selects with `torch.where`, because a batch on a GPU has a fixed shape.
"""

from collections.abc import Iterable, Sequence

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper


def make_second_pass_conditional(graph: GraphProto) -> None:
    """Replace the `Where` node that selects between two concatenations by an `If` node, in place.

    The node's condition must have one element, and its two alternatives must be float tensors of the same shape.
    """
    nodes = list(graph.node)
    concatenations = {node.output[0] for node in nodes if node.op_type == "Concat"}
    selectors = [node for node in nodes if node.op_type == "Where" and concatenations.issuperset(node.input[1:])]
    if len(selectors) != 1:  # another version of the exporter may emit other nodes; the graph is correct as it is
        return
    selector = selectors[0]
    condition, second_pass_output, first_pass_output = selector.input

    other_nodes = [node for node in nodes if node is not selector]
    output_names = [output.name for output in graph.output]
    # The first pass's output stays outside its branch: ONNX Runtime 1.32 aborts if a branch reads a dequantized tensor.
    outer_names = _find_dependencies(other_nodes, [condition, first_pass_output, *output_names])
    second_pass_names = _find_dependencies(other_nodes, [second_pass_output]) - outer_names

    def select_subgraph(
        tensor_names: set[str], inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> GraphProto:
        selected_nodes = [node for node in nodes if tensor_names.intersection(node.output)]
        initializers = [tensor for tensor in graph.initializer if tensor.name in tensor_names]
        return helper.make_graph(selected_nodes, outputs[0].name, inputs, outputs, initializers)

    then_output, else_output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (second_pass_output, "first_pass_only")
    )
    identity = helper.make_node("Identity", [first_pass_output], [else_output.name])
    branches = {
        "then_branch": select_subgraph(second_pass_names, [], [then_output]),
        "else_branch": helper.make_graph([identity], else_output.name, [], [else_output]),
    }
    selector.CopyFrom(helper.make_node("If", [condition], selector.output, **branches))
    graph.CopyFrom(select_subgraph(outer_names, graph.input, graph.output))


def _find_dependencies(nodes: Sequence[NodeProto], tensor_names: Iterable[str]) -> set[str]:
    """Return `tensor_names` and the names of the tensors that they depend on. `nodes` are in topological order."""
    names = set(tensor_names)
    for node in reversed(nodes):
        if names.intersection(node.output):
            names.update(node.input)
    return names
