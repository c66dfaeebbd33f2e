"""An import-linter contract: no module imports itself through others, even lazily."""

from graphlib import CycleError, TopologicalSorter

import grimp
from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    """The built-in contracts cannot leave out the imports that serve only annotations."""

    def check(self, graph, verbose):
        (root,) = self.session_options["root_packages"]
        graph = grimp.build_graph(root, exclude_type_checking_imports=True, cache_dir=None)
        imports = {
            module: [
                x
                for x in graph.find_modules_directly_imported_by(module)
                if not _is_core(graph, module, x)
            ]
            for module in graph.modules
        }
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))


def _is_core(graph, importer, imported):
    """grimp sees no compiled module, and takes an import of one for an import of its package."""
    if imported != "plait.runtime":
        return False
    details = graph.get_import_details(importer=importer, imported=imported)
    return all("_core" in detail["line_contents"] for detail in details)
