import torch
import torch.nn.functional as F

from kgrec_dpao.testing.contracts import assert_same
from kgrec_dpao.testing.graphs import random_training_graph
from kgrec_dpao.training.losses import BPR, SampledSoftmax, bpr_loss, softmax_loss
from tests.support import features

DATA = random_training_graph()
USERS, ITEMS = (torch.from_numpy(DATA.pairs) + torch.tensor([0, DATA.n_users])).T.contiguous()


def test_bpr_loss():
    table, rows = features(9, 3), torch.randint(7, (3, 20))
    plain = -sum(F.logsigmoid(a @ p - a @ n) for a, p, n in table[rows.T]) / 20
    assert_same(bpr_loss(table, *rows), plain, [table])


def test_softmax_loss_is_cross_entropy_against_the_groups_negatives():
    table, user_of_pair = features(14, 4), torch.tensor([0, 5, 5, 2, 3, 0, 0])
    users = torch.tensor([[0, 1, 2], [3, 4, 0]])
    items, negatives = torch.randint(5, 13, (7,)), torch.randint(5, 13, (2, 6))
    logits = [
        table[[item, *negatives[user // 3]],] @ table[users[user // 3, user % 3]] / 0.3
        for user, item in zip(user_of_pair, items, strict=True)
    ]
    plain = F.cross_entropy(torch.stack(logits), torch.zeros(7).long())
    assert_same(softmax_loss(table, users, negatives, user_of_pair, items, 0.3), plain, [table])


def nodes_asked_for(loss):
    asked = []

    def encode(*groups):
        asked.extend(groups)
        return torch.ones(DATA.n_nodes, 2), list(groups)

    loss(encode, USERS, ITEMS)
    return asked


def test_bpr_draws_only_items_that_the_user_lacks():
    users, _, negatives = nodes_asked_for(BPR(DATA))
    assert not DATA.interactions.toarray()[users, negatives - DATA.n_users].any()


def test_softmax_draws_from_all_items():
    *_, negatives = nodes_asked_for(SampledSoftmax(torch.tensor(DATA.item_nodes), 0.2, 1000))
    assert set(negatives.tolist()) == set(DATA.item_nodes)
