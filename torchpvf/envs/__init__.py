"""The papers' tasks and finite MDPs. Importing this registers the ``torchpvf/*`` and ``dm_control/*`` ids."""

from gymnasium import register, registry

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

# Listed here because asking dm_control would load it, and MuJoCo with it.
_CONTROL_SUITE = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}
for _domain, _tasks in _CONTROL_SUITE.items():
    for _task in _tasks.split():
        if (_name := f"dm_control/{_domain}-{_task}-v0") not in registry:  # Shimmy has the same ids
            register(_name, "torchpvf.envs.control_suite:make", kwargs={"domain": _domain, "task": _task})
