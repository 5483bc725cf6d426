import type { VNode } from "preact";

import { useLoad } from "../hooks";
import type { Environment, Status } from "../types";
import { Select } from "./basics";

/** Where code runs. */
export interface Place {
  environment: string;
  isolation: string;
}

export function PlaceChoice(props: {
  status: Status;
  place: Place;
  choose: (change: Partial<Place>) => void;
}): VNode {
  const { status, place, choose } = props;
  const environments =
    useLoad<{ environments: Environment[] }>("/v1/environments").value?.environments ?? [];
  const isolations = Object.keys(status.isolations).filter(
    (name) => status.isolations[name]?.available,
  );
  return (
    <>
      <Select
        label="Environment"
        value={place.environment}
        choices={environments.map(({ name }) => name)}
        choose={(environment) => choose({ environment })}
      />
      <Select
        label="Isolation"
        value={place.isolation}
        choices={isolations}
        choose={(isolation) => choose({ isolation })}
      />
    </>
  );
}
