from .backends import BackendSuite as BackendSuite
from .debugger import Debugger as Debugger, Entry as Entry, build_trace as build_trace
from .frontends import FrontendSuite as FrontendSuite
