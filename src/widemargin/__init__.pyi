from . import explain as explain
from . import features as features
from . import io as io
from . import kernels as kernels
from . import plot as plot
from .drop_in import LinearSVC as LinearSVC
from .drop_in import LinearSVR as LinearSVR
from .drop_in import l1_min_c as l1_min_c
from .drop_in import patch_sklearn as patch_sklearn
from .drop_in import unpatch_sklearn as unpatch_sklearn
from .estimators import SVC as SVC
from .estimators import SVR as SVR
from .estimators import LandmarkSVC as LandmarkSVC
from .estimators import LandmarkSVR as LandmarkSVR
from .estimators import NuSVC as NuSVC
from .estimators import NuSVR as NuSVR
from .estimators import OneClassSVM as OneClassSVM
from .io import load as load
from .io import save as save
from .recipe import AutoOneClassSVM as AutoOneClassSVM
from .recipe import AutoSVC as AutoSVC
from .recipe import AutoSVR as AutoSVR
from .recipe import train as train
from .tables import TableTransformer as TableTransformer
from .tuning import SVCCV as SVCCV
from .tuning import SVRCV as SVRCV

__version__: str
