from .errors import InputError as InputError
from .hardware.gpu import Gpu as Gpu
from .hardware.specs import gpu as gpu
from .hardware.specs import gpu_names as gpu_names
from .hardware.specs import nearest_gpu as nearest_gpu
from .hardware.specs import write_spec as write_spec
from .reports.records import summarize as summarize
from .traces.discover import open_traces as open_traces
