"""The papers' tasks and finite MDPs with exact solvers. Importing this registers the ``torchpvf/*`` ids."""

from gymnasium import register

for _name, _task, _limit in [
    ("InvertedPendulum", "pendulum:InvertedPendulum", 3_000),
    ("MountainCar", "mountain_car:MountainCar", 500),
    ("ContinuousRooms", "rooms:ContinuousRooms", 300),
]:
    register(
        f"torchpvf/{_name}-v0",
        entry_point="torchpvf.envs.plant:PlantEnv",
        vector_entry_point="torchpvf.envs.plant:PlantVectorEnv",
        max_episode_steps=_limit,
        kwargs={"plant": f"torchpvf.envs.{_task}"},
    )

_FINITE: list[tuple[str, str, int, dict[str, object]]] = [
    ("Chain", "chains:chain", 200, {}),
    ("ClosedChain", "chains:chain", 200, {"closed": True}),
    ("MissionariesCannibals", "missionaries:missionaries_and_cannibals", 100, {}),
    ("GridWorld", "grids:grid_world", 300, {}),
    ("TwoRooms", "grids:grid_world", 300, {"layout": "two_rooms"}),
    ("FourRooms", "grids:grid_world", 300, {"layout": "four_rooms"}),
    ("OneWayRooms", "grids:grid_world", 300, {"layout": "one_way_rooms"}),
    ("Maze", "grids:grid_world", 300, {"layout": "maze"}),
    ("FiveRooms", "grids:grid_world", 1_000, {"layout": "five_rooms"}),
]
for _name, _builder, _limit, _kwargs in _FINITE:
    register(
        f"torchpvf/{_name}-v0",
        entry_point="torchpvf.envs.finite_env:FiniteEnv",
        max_episode_steps=_limit,
        kwargs={"mdp": f"torchpvf.envs.{_builder}", **_kwargs},
    )
