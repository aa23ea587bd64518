# AgileX Cobot Magic, as RDT's loader reads it. Action and state store the grippers on different scales.
fps: 25
joints: [
  left_arm_joint_0_pos, left_arm_joint_1_pos, left_arm_joint_2_pos,
  left_arm_joint_3_pos, left_arm_joint_4_pos, left_arm_joint_5_pos, left_gripper_open,
  right_arm_joint_0_pos, right_arm_joint_1_pos, right_arm_joint_2_pos,
  right_arm_joint_3_pos, right_arm_joint_4_pos, right_arm_joint_5_pos, right_gripper_open,
]
action_divisors: {left_gripper_open: 11.8997, right_gripper_open: 13.9231}
state_divisors: {left_gripper_open: 4.7908, right_gripper_open: 4.7888}
