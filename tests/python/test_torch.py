"""far.torch gives PyTorch's results, bit for bit. With a daemon, each table starts on a node."""

import copy
import io
import pickle

import far.torch
import pytest
import torch
from remote import by_lines, needs_daemon, present_pages, sent_away, settled_stats, wait_until

ROWS, COLUMNS = 300, 24
PADDING = 5
OPTIMIZERS = {
    "SGD": (far.torch.SGD, torch.optim.SGD),
    "Adagrad": (far.torch.Adagrad, torch.optim.Adagrad),
    "stock SGD": (torch.optim.SGD, torch.optim.SGD),
    "stock SparseAdam": (torch.optim.SparseAdam, torch.optim.SparseAdam),
}


def bytes_of(tensor):
    return tensor.detach().view(torch.uint8).numpy()


def pair(rows=ROWS, columns=COLUMNS, **options):
    """Ours and PyTorch's, from one seed."""
    torch.manual_seed(1)
    ours = far.torch.EmbeddingBag(rows, columns, **options, section="rows")
    torch.manual_seed(1)
    theirs = torch.nn.EmbeddingBag(
        rows, columns, **{"sparse": options.get("mode") != "max"} | options
    )
    sent_away(bytes_of(ours.weight))
    return ours, theirs


def keys(*shape):
    """The low ones repeat often."""
    return (ROWS * torch.rand(shape) ** 3).long()


def inputs(last_offset=False):
    def offsets(*starts, end):
        return torch.tensor([*starts, end] if last_offset else starts)

    yield keys(60), offsets(0, 0, 7, 8, 30, 60, end=60)
    yield keys(9).int(), offsets(0, 4, end=9).int()
    yield keys(5, 8).T, None
    yield torch.tensor([PADDING, PADDING, 9, PADDING]), offsets(0, 2, end=4)
    yield torch.tensor([200, 201]), offsets(0, end=2)
    yield keys(0), offsets(0, 0, end=0)


def train(bag, optimizer, batches):
    for batch in batches:
        optimizer.zero_grad()
        bag(*batch).sin().sum().backward()
        optimizer.step()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, PADDING, PADDING - ROWS])
@pytest.mark.parametrize("last_offset", [False, True])
def test_outputs_and_gradients_are_pytorchs(mode, padding, last_offset):
    bags = pair(mode=mode, padding_idx=padding, include_last_offset=last_offset)
    for batch in inputs(last_offset):
        with torch.no_grad():
            assert torch.equal(*(bag(*batch) for bag in bags))
        outputs = [bag(*batch) for bag in bags]
        assert torch.equal(*outputs)
        for bag, output in zip(bags, outputs, strict=True):
            bag.zero_grad()
            output.sin().sum().backward()
        assert bags[0].weight.grad.is_sparse
        gradients = [bag.weight.grad.to_dense() for bag in bags]
        # PyTorch's is dense for the maximum, and adds repeats in another order.
        assert (torch.allclose if mode == "max" else torch.equal)(*gradients)


@pytest.mark.parametrize("frozen", [False, True])
def test_per_sample_weights_count_and_get_gradients(frozen):
    bags = pair(mode="sum", padding_idx=PADDING)
    for indices, offsets in inputs():
        scales, results = torch.rand(indices.shape), []
        for bag in bags:
            own = scales.clone().requires_grad_()
            output = bag.requires_grad_(not frozen)(indices, offsets, own)
            output.sin().sum().backward()
            results.append([output, own.grad, *([] if frozen else [bag.weight.grad.to_dense()])])
        assert all(map(torch.equal, *results))


@pytest.mark.parametrize("kinds", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_training_gives_pytorchs_weights(kinds, mode):
    bags, batches = pair(mode=mode, padding_idx=PADDING), [*inputs(), *inputs()]
    start = bags[1].weight.clone()
    for bag, kind in zip(bags, kinds, strict=True):
        train(bag, kind(bag.parameters(), lr=0.1), batches)
    assert torch.equal(bags[0].weight, bags[1].weight)
    assert not torch.equal(bags[0].weight, start)


@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_a_whole_model_trains_with_a_schedule_a_closure_and_summed_gradients(name):
    bags, batches, weights = pair(), [keys(4, 6) for _ in range(6)], []
    for bag, kind in zip(bags, OPTIMIZERS[name], strict=True):
        torch.manual_seed(2)
        model = torch.nn.Sequential(bag, torch.nn.Linear(COLUMNS, 1))
        optimizer = kind(model.parameters(), lr=0.1)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for batch in batches:
            optimizer.zero_grad()
            (model(batch) * model(batch.flip(0))).sum().backward()
            assert optimizer.step(lambda m=model, b=batch: m(b).sum().backward() or 7) == 7
            schedule.step()
        weights.append(list(model.parameters()))
    assert all(map(torch.equal, *weights))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_types_train_alike(dtype):
    bags, batches = pair(mode="sum", dtype=dtype), [(keys(4, 6),) for _ in range(3)]
    for bag, kind in zip(bags, OPTIMIZERS["SGD"], strict=True):
        train(bag, kind(bag.parameters(), lr=0.1), batches)
    assert torch.equal(bags[0].weight, bags[1].weight)


def test_a_dense_gradient_is_given_when_asked_for():
    bags, batch = pair(sparse=False), keys(4, 6)
    for bag in bags:
        bag(batch).sin().sum().backward()
    torch.testing.assert_close(bags[0].weight.grad, bags[1].weight.grad)


def test_max_norm_shortens_the_rows_that_are_read():
    bags, batch = pair(max_norm=1.0), keys(4, 6)
    assert torch.equal(*(bag(batch) for bag in bags))
    assert torch.equal(bags[0].weight, bags[1].weight)


def test_a_gradient_outlives_the_reuse_of_its_input():
    bag, batch = pair(mode="max")[0], torch.tensor([[7]])
    bag(batch).sum().backward()
    batch.zero_()
    assert bag.weight.grad.to_dense()[7].all()


def test_autograd_notices_an_update():
    bag = pair()[0]
    penalty = bag.weight.square().sum()
    train(bag, far.torch.SGD(bag.parameters()), [(keys(2, 2),)])
    with pytest.raises(RuntimeError, match="inplace"):
        penalty.backward()


def test_pretrained_weights_are_copied_and_frozen():
    weights, batch = torch.rand(COLUMNS, ROWS).T, keys(4, 6)
    bag = far.torch.EmbeddingBag.from_pretrained(weights, padding_idx=0, section="rows")
    expected = torch.nn.EmbeddingBag.from_pretrained(weights.contiguous(), padding_idx=0)(batch)
    weights.zero_()
    assert torch.equal(bag(batch), expected) and not bag.weight.requires_grad


def test_state_goes_to_and_from_pytorchs_module():
    ours, theirs = pair()
    train(ours, far.torch.SGD(ours.parameters(), 0.1), inputs())
    torch.save(ours.state_dict(), file := io.BytesIO())
    theirs.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    again, batch = pair()[0], keys(4, 6)
    again.load_state_dict(theirs.state_dict())
    assert torch.equal(ours(batch), theirs(batch)) and torch.equal(ours(batch), again(batch))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_trains_on_by_itself(clone):
    bag, batches = pair()[0], list(inputs())
    optimizer = far.torch.Adagrad(bag.parameters(), section="rows")
    train(bag, optimizer, batches)
    other, its_optimizer = clone((bag, optimizer))
    train(other, its_optimizer, batches)
    assert not torch.equal(bag.weight, other.weight)
    train(bag, optimizer, batches)
    assert torch.equal(bag.weight, other.weight)


def test_a_table_may_start_on_another_device_or_be_shared():
    with torch.device("meta"):
        bag = far.torch.EmbeddingBag(ROWS, COLUMNS)
        assert bag(keys(4, 6)).shape == (4, COLUMNS) and bag.prefetch(keys(1))
    assert bag.to_empty(device="cpu").share_memory().weight.is_shared()


def test_wrong_input_is_refused():
    bag = pair()[0]
    for index in (-1, ROWS):
        for call in (bag, bag.prefetch):
            with pytest.raises(IndexError, match=str(index)):
                call(torch.tensor([[0, index]]))
    with pytest.raises(TypeError, match="int64"):
        bag(torch.ones(1, ROWS, dtype=torch.bool))
    with pytest.raises(ValueError, match="offsets"):
        bag(keys(3))
    with pytest.raises(ValueError, match="scale_grad_by_freq"):
        far.torch.EmbeddingBag(2, 2, scale_grad_by_freq=True)
    with pytest.raises(ValueError, match="lr"):
        far.torch.SGD(bag.parameters(), lr=-1)


@needs_daemon
@pytest.mark.parametrize("name", ["SGD", "Adagrad", "stock SGD"])
def test_only_a_stock_optimizer_brings_in_pages(name):
    ours, theirs = pair(1 << 14, 64, mode="sum", max_norm=8.0)
    batches = [(32 * torch.randint(512, (16, 4)),) for _ in range(4)]
    kind, stock = OPTIMIZERS[name]
    optimizer = kind([{"params": ours.parameters(), "section": "rows"}], lr=0.1)
    by_lines(bytes_of(ours.weight))
    train(ours, optimizer, batches)
    assert (present_pages(bytes_of(ours.weight)) > 0) == (name == "stock SGD")
    sums = [by_lines(bytes_of(state["sum"])) for state in optimizer.state.values()]
    train(ours, optimizer, batches)
    assert not any(map(present_pages, sums))
    train(theirs, stock(theirs.parameters(), lr=0.1), 2 * batches)
    assert torch.equal(ours.weight, theirs.weight)


@needs_daemon
def test_a_prefetch_fetches_the_rows():
    bag, batch = pair(1 << 12, 64)[0], 64 * torch.arange(64).view(8, 8)
    by_lines(bytes_of(bag.weight))
    expected = settled_stats("rows").line_fetched_bytes + 64 * 256
    assert bag.prefetch(batch)
    wait_until(lambda: far.stats("rows").line_fetched_bytes >= expected, "the rows have come")


def reloaded_sums(bag):
    optimizer = far.torch.Adagrad(bag.parameters(), section="rows")
    train(bag, optimizer, [(torch.arange(1 << 12)[None],)])
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    return optimizer.state[bag.weight]["sum"]


@needs_daemon
@pytest.mark.parametrize(
    "derive",
    [
        lambda bag: copy.deepcopy(bag).weight,
        lambda bag: pickle.loads(pickle.dumps(bag)).weight,
        lambda bag: bag.double().weight,
        lambda bag: type(bag).from_pretrained(torch.rand(1 << 12, 64), section="rows").weight,
        reloaded_sums,
    ],
    ids=["deepcopy", "pickle", "double", "from_pretrained", "load_state_dict"],
)
def test_what_is_derived_from_a_table_lies_in_its_section(derive):
    table = by_lines(bytes_of(derive(pair(1 << 12, 64)[0])))
    far.take(table, range(0, len(table), 64))
    assert present_pages(table) == 0
