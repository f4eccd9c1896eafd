from .losses import DragonnetLoss as DragonnetLoss
from .losses import OutcomeLoss as OutcomeLoss
from .losses import TreatmentLoss as TreatmentLoss
from .models import dragonnet as dragonnet
from .models import freeze_representation as freeze_representation
from .models import nednet as nednet
from .models import tarnet as tarnet
