"""Every model, a file each, and what a model from outside the package builds on."""

from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.auto import Auto
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import BackboneConfig
from kgrec_dpao.models.cf.bpr import BPR
from kgrec_dpao.models.cf.dgcf import DGCF
from kgrec_dpao.models.cf.lightgcn import LightGCN
from kgrec_dpao.models.cf.line import LINE
from kgrec_dpao.models.cf.ngcf import NGCF
from kgrec_dpao.models.cf.sasrec import SASRec
from kgrec_dpao.models.cf.sgl import SGL
from kgrec_dpao.models.kg.cfkg import CFKG
from kgrec_dpao.models.kg.cgkr import CGKR
from kgrec_dpao.models.kg.cke import CKE
from kgrec_dpao.models.kg.fm import FM
from kgrec_dpao.models.kg.kgat import KGAT
from kgrec_dpao.models.kg.kgcn import KGCN
from kgrec_dpao.models.kg.kgin import KGIN
from kgrec_dpao.models.kg.kgnnls import KGNNLS
from kgrec_dpao.models.kg.kgpolicy import KGPolicy
from kgrec_dpao.models.kg.ktup import KTUP
from kgrec_dpao.models.kg.mkr import MKR
from kgrec_dpao.models.kg.nfm import NFM
from kgrec_dpao.models.kg.ripplenet import RippleNet
from kgrec_dpao.models.linear.als import ALS
from kgrec_dpao.models.linear.chebycf import ChebyCF
from kgrec_dpao.models.linear.ease import EASE
from kgrec_dpao.models.linear.gfcf import GFCF
from kgrec_dpao.models.linear.itemknn import ItemKNN
from kgrec_dpao.models.linear.pop import Pop
from kgrec_dpao.models.linear.recent import BuyAgain, Trending
from kgrec_dpao.models.linear.rp3beta import RP3beta
from kgrec_dpao.models.linear.sparse_ease import SparseEASE
from kgrec_dpao.models.pooling import concat_pool, mean_pool, sum_pool
from kgrec_dpao.settings import LogRange

__all__ = [
    "ALS",
    "BPR",
    "CFKG",
    "CGKR",
    "CKE",
    "DGCF",
    "EASE",
    "FM",
    "GFCF",
    "KGAT",
    "KGCN",
    "KGIN",
    "KGNNLS",
    "KTUP",
    "LINE",
    "MKR",
    "NFM",
    "NGCF",
    "SGL",
    "Auto",
    "BackboneConfig",
    "BuyAgain",
    "ChebyCF",
    "ItemKNN",
    "KGPolicy",
    "LayeredBackbone",
    "LightGCN",
    "LogRange",
    "Pop",
    "RP3beta",
    "RippleNet",
    "SASRec",
    "SparseEASE",
    "Trending",
    "concat_pool",
    "mean_pool",
    "message_graph",
    "sum_pool",
]
