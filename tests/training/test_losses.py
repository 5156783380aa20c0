import torch
import torch.nn.functional as F

from kgrec_dpao.training.losses import BPR, SampledSoftmax, bpr_loss, softmax_loss
from tests.support import assert_same, features, random_training_graph

DATA = random_training_graph()
USERS, ITEMS = (torch.from_numpy(DATA.pairs) + torch.tensor([0, DATA.n_users])).T.contiguous()


def test_bpr_loss():
    vectors = [features(6, 3) for _ in range(3)]
    plain = -sum(F.logsigmoid(a @ p - a @ n) for a, p, n in zip(*vectors, strict=True)) / 6
    assert_same(bpr_loss(*vectors), plain, vectors)


def test_softmax_loss_is_cross_entropy_against_the_groups_negatives():
    users, items, negatives = features(2, 3, 4), features(7, 4), features(2, 5, 4)
    user_of_pair = torch.tensor([0, 5, 5, 2, 3, 0, 0])
    logits = [
        torch.cat([item[None], negatives[user // 3]]) @ users[user // 3, user % 3]
        for user, item in zip(user_of_pair, items, strict=True)
    ]
    plain = F.cross_entropy(torch.stack(logits), torch.zeros(7).long())
    assert_same(
        softmax_loss(users, user_of_pair, items, negatives), plain, [users, items, negatives]
    )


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
    *_, negatives = nodes_asked_for(SampledSoftmax(DATA, 0.2, 1000))
    assert set(negatives.tolist()) == set(DATA.item_nodes)
