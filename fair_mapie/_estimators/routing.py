"""What the model's `fit` receives, with metadata routing on or off."""

from typing import Any

from fairlearn.reductions import GridSearch
from sklearn import get_config
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    get_routing_for_object,
    process_routing,
)

from fair_mapie._compat import count_rows
from fair_mapie._inputs import choose_groups, encode_groups
from fair_mapie._models.fitted import is_prefit, takes_groups, weight_parameter
from fair_mapie._typing import Data


def route_to_model(
    classifier: Any, X: Data, metadata: dict[str, Data], params: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of the model's `fit`."""
    model = classifier.estimator
    if is_prefit(model):
        return params
    weights = metadata["sample_weight"]
    if get_config()["enable_metadata_routing"]:
        requested = get_routing_for_object(model).consumes("fit", metadata)
        params = params | {name: metadata[name] for name in requested}
        # So that routing refuses a model which hasn't said whether it wants them.
        if weights is not None:
            params["sample_weight"] = weights
        params = dict(process_routing(classifier, "fit", **params)["estimator"]["fit"])
    else:
        if takes_groups(model):
            params = params | {"groups": metadata["groups"]}
        name = None if weights is None else weight_parameter(model)
        if name is not None:
            params = {name: weights} | params
    if isinstance(model, GridSearch):
        # Fairlearn's search needs the groups, and has no way to request them.
        features = choose_groups(
            X, metadata["sensitive_features"], classifier.sensitive_columns
        )
        codes = encode_groups(features, count_rows(X)).codes
        params = params | {"sensitive_features": codes}
    return {name: value for name, value in params.items() if value is not None}


def declines_weights(classifier: Any) -> bool:
    """Tell whether ``set_fit_request(sample_weight=False)`` keeps them for training."""
    if not get_config()["enable_metadata_routing"]:
        return False
    own_requests = MetadataRouter(owner="fit").add_self_request(classifier)
    return not own_requests.consumes("fit", ["sample_weight"])
